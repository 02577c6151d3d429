"""The drawing tools of the Annotate tab, with Undo and Redo."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QButtonGroup, QLabel, QSlider, QVBoxLayout, QWidget

from ..models.tools import MAX_BRUSH_SIZE, MIN_BRUSH_SIZE, TOOL_KEYS, Tool
from .controls import create_button, create_row
from .panel import Panel

_TOOLTIPS = {
    Tool.PAN: "Drag to move the view. With another tool, hold Space or use the right button",
    Tool.BRUSH: "Paint with the selected class",
    Tool.OUTLINE: "Drag round an area of the selected class",
    Tool.ERASER: "Erase annotations of the visible classes",
    Tool.SELECT: "Click an annotation, then click a class to assign it, or press Delete",
}


class ToolBar(QWidget):
    """One button for each tool, the brush size, Undo and Redo.

    Parameters
    ----------
    panel
        The tab that holds it.
    """

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._workspace = workspace = panel.session.workspace
        tools, model = workspace.tools, workspace.annotation
        self.buttons = {
            tool: create_button(
                tool, partial(self._set_tool, tool), f"{_TOOLTIPS[tool]} ({TOOL_KEYS[tool]})."
            )
            for tool in Tool
        }
        group = QButtonGroup(self)
        for button in self.buttons.values():
            button.setCheckable(True)
            group.addButton(button)
        self.size_slider = QSlider(Qt.Orientation.Horizontal)
        self.size_slider.setRange(MIN_BRUSH_SIZE, MAX_BRUSH_SIZE)
        self.size_slider.setToolTip("The brush size in screen pixels ([ and ]).")
        self.size_slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.size_slider.valueChanged.connect(lambda size: tools.set_brush_size(size))
        self.undo_button = create_button("Undo", lambda: model.undo_edit())
        self.redo_button = create_button("Redo", lambda: model.redo_edit())
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(create_row(*self.buttons.values()))
        size_controls = QLabel("Size"), self.size_slider
        layout.addWidget(create_row(*size_controls, self.undo_button, self.redo_button, stretch=1))

        for signal in (tools.tool_changed, tools.brush_size_changed, model.history_changed):
            panel.connect_signal(signal, self._update_controls)
        active_changed = panel.viewer.layers.selection.events.active
        panel.connect_event(active_changed, lambda _: self._update_controls())
        self._update_controls()

    def _set_tool(self, tool: Tool, *_: object) -> None:
        with self._workspace.runner.report_errors():
            if tool is not Tool.PAN:
                self._workspace.annotation.get_image()
            self._workspace.tools.set_tool(tool)
        self._update_controls()

    def _update_controls(self) -> None:
        tools, annotations = self._workspace.tools, self._workspace.annotation.annotations
        is_active = self._workspace.annotation_tools.is_layer_active()
        self.buttons[tools.tool if is_active else Tool.PAN].setChecked(True)
        self.size_slider.setValue(tools.brush_size)
        undo = None if annotations is None else annotations.undo_description
        redo = None if annotations is None else annotations.redo_description
        for button, description, key in (
            (self.undo_button, undo, "Ctrl+Z"),
            (self.redo_button, redo, "Ctrl+Shift+Z"),
        ):
            button.setEnabled(description is not None)
            button.setToolTip(f"{button.text()}: {description or 'nothing'} ({key})")
