name: napari-runlength-cbir
display_name: Run-length CBIR
categories: ["Annotation", "Measurement", "IO"]
contributions:
  commands:
    - id: napari-runlength-cbir.dock
      title: Annotate and search tissue (all tabs)
      python_name: napari_runlength_cbir.gui.widgets.dock:Dock
    - id: napari-runlength-cbir.search
      title: Search for similar tissue
      python_name: napari_runlength_cbir.gui.widgets.search:SearchWidget
    - id: napari-runlength-cbir.annotate
      title: Annotate and segment a slide
      python_name: napari_runlength_cbir.gui.widgets.annotate:AnnotateWidget
    - id: napari-runlength-cbir.study
      title: Segment a directory of slides
      python_name: napari_runlength_cbir.gui.widgets.study:StudyWidget
    - id: napari-runlength-cbir.store
      title: Store of images and regions
      python_name: napari_runlength_cbir.gui.widgets.store:StoreWidget
    - id: napari-runlength-cbir.quantize
      title: Quantize into k-codes
      python_name: napari_runlength_cbir.gui.widgets.quantize:QuantizeWidget
    - id: napari-runlength-cbir.signature
      title: Run-length signature
      python_name: napari_runlength_cbir.gui.widgets.signature:SignatureWidget
    - id: napari-runlength-cbir.evaluate
      title: Evaluate retrieval
      python_name: napari_runlength_cbir.gui.widgets.evaluate:EvaluateWidget
    - id: napari-runlength-cbir.reader
      title: Open a slide lazily
      python_name: napari_runlength_cbir.gui.layers.slide_reader:get_reader
    - id: napari-runlength-cbir.annotation_reader
      title: Open annotations
      python_name: napari_runlength_cbir.gui.layers.annotation_io:get_reader
    - id: napari-runlength-cbir.write_geojson
      title: Save as QuPath GeoJSON
      python_name: napari_runlength_cbir.gui.layers.annotation_io:write_geojson_layer
    - id: napari-runlength-cbir.write_asap
      title: Save as ASAP XML
      python_name: napari_runlength_cbir.gui.layers.annotation_io:write_asap_layer
    - id: napari-runlength-cbir.write_imagescope
      title: Save as ImageScope XML
      python_name: napari_runlength_cbir.gui.layers.annotation_io:write_imagescope_layer
    - id: napari-runlength-cbir.write_mask
      title: Save as a label mask
      python_name: napari_runlength_cbir.gui.layers.annotation_io:write_mask_layer
    - id: napari-runlength-cbir.immunohistochemistry
      title: Colonic glands
      python_name: napari_runlength_cbir.gui.layers.sample_data:read_immunohistochemistry
    - id: napari-runlength-cbir.synthetic_slide
      title: Synthetic slide
      python_name: napari_runlength_cbir.gui.layers.sample_data:read_synthetic_slide
    - id: napari-runlength-cbir.skin_slide
      title: Skin slide
      python_name: napari_runlength_cbir.gui.layers.sample_data:read_skin_slide
  widgets:
    - {command: napari-runlength-cbir.dock, display_name: All tabs}
    - {command: napari-runlength-cbir.search, display_name: Search}
    - {command: napari-runlength-cbir.annotate, display_name: Annotate}
    - {command: napari-runlength-cbir.study, display_name: Study}
    - {command: napari-runlength-cbir.store, display_name: Store}
    - {command: napari-runlength-cbir.quantize, display_name: Quantize}
    - {command: napari-runlength-cbir.signature, display_name: Signature}
    - {command: napari-runlength-cbir.evaluate, display_name: Evaluate}
  menus:
    napari/layers/annotate:
      - command: napari-runlength-cbir.dock
      - command: napari-runlength-cbir.annotate
    napari/layers/classify:
      - command: napari-runlength-cbir.search
      - command: napari-runlength-cbir.evaluate
    napari/layers/data:
      - command: napari-runlength-cbir.store
    napari/layers/segment:
      - command: napari-runlength-cbir.annotate
      - command: napari-runlength-cbir.study
      - command: napari-runlength-cbir.quantize
    napari/layers/measure:
      - command: napari-runlength-cbir.signature
  readers:
    - command: napari-runlength-cbir.reader
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.qptiff",
         "*.czi", "*.avs"]
    - command: napari-runlength-cbir.annotation_reader
      filename_patterns:
        ["*.geojson", "*.geojson.gz", "*.json", "*.xml", "*.zip", "*.mask.ome.tif", "*.mask.png"]
  writers:
    - command: napari-runlength-cbir.write_geojson
      display_name: QuPath GeoJSON
      layer_types: [labels]
      filename_extensions: [".geojson", ".geojson.gz"]
    - command: napari-runlength-cbir.write_geojson
      display_name: QuPath GeoJSON
      layer_types: [shapes]
      filename_extensions: [".geojson", ".geojson.gz"]
    - command: napari-runlength-cbir.write_geojson
      display_name: QuPath GeoJSON
      layer_types: [points]
      filename_extensions: [".geojson", ".geojson.gz"]
    - command: napari-runlength-cbir.write_asap
      display_name: ASAP XML
      layer_types: [labels]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_asap
      display_name: ASAP XML
      layer_types: [shapes]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_asap
      display_name: ASAP XML
      layer_types: [points]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_imagescope
      display_name: ImageScope XML
      layer_types: [labels]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_imagescope
      display_name: ImageScope XML
      layer_types: [shapes]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_imagescope
      display_name: ImageScope XML
      layer_types: [points]
      filename_extensions: [".xml"]
    - command: napari-runlength-cbir.write_mask
      display_name: label mask
      layer_types: [labels]
      filename_extensions: [".mask.ome.tif", ".mask.png"]
  sample_data:
    - key: immunohistochemistry
      display_name: Colonic glands (immunohistochemistry)
      command: napari-runlength-cbir.immunohistochemistry
    - key: synthetic_slide
      display_name: Synthetic slide
      command: napari-runlength-cbir.synthetic_slide
    - key: skin_slide
      display_name: Skin slide (downloads 2 MB)
      command: napari-runlength-cbir.skin_slide
