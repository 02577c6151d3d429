"""Minimal files in each scanner format that OpenSlide accepts, and DICOM slices.

Each slide writer takes a directory and (H, W, 3) pixels whose sides are multiples of 512, writes
them at 0.5 um/px beside a label or macro photograph, and returns the main file.
"""

import struct
from io import BytesIO
from itertools import product

import numpy as np
import tifffile
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from synthetic_slides import TILE_SIZE, downsample_pixels, make_label_image

_TILED = {"tile": (TILE_SIZE, TILE_SIZE), "compression": "jpeg", "metadata": None}
_PER_CM = 20_000


def encode_jpeg(pixels, **options):
    data = BytesIO()
    Image.fromarray(pixels).save(data, "JPEG", quality=95, subsampling=0, **options)
    return data.getvalue()


def _encode_tiles(pixels):
    height, width = pixels.shape[:2]
    return {
        (y // TILE_SIZE, x // TILE_SIZE): encode_jpeg(pixels[y : y + TILE_SIZE, x : x + TILE_SIZE])
        for y in range(0, height, TILE_SIZE)
        for x in range(0, width, TILE_SIZE)
    }


def _format_ini(sections):
    return "".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in values.items())
        for name, values in sections.items()
    )


def make_focal_plane(pixels, index, plane_count):
    """Return `pixels` for the middle plane, and a distinct flip of them for each other."""
    offset = index - plane_count // 2
    return np.flip(pixels, int(offset > 0)).copy() if offset else pixels


def write_ndpi(directory, pixels, plane_count=1):
    """A TIFF with 64-bit links, whose levels are single JPEGs with restart markers."""
    data, link = bytearray(b"II*\0" + bytes(8)), 4
    pages = [
        (downsample_pixels(make_focal_plane(pixels, z, plane_count), factor), 20 / factor, z)
        for factor in (1, 4)
        for z in range(plane_count)
    ]
    for image, lens, z in [*pages, (make_label_image((64, 128)), -1, plane_count // 2)]:
        strip, ratio = encode_jpeg(image, restart_marker_blocks=8), len(data)
        data += struct.pack("<II", _PER_CM, 1) + strip + bytes(len(strip) % 2)
        height, width = image.shape[:2]
        longs = {256: width, 257: height, 258: 8, 259: 7, 262: 6, 273: ratio + 8, 277: 3}
        longs |= {278: height, 279: len(strip), 296: 3, 65420: 1}
        tags = {code: (4, value) for code, value in longs.items()}
        tags |= {282: (5, ratio), 283: (5, ratio), 65424: (9, (z - plane_count // 2) % 2**32)}
        tags[65421] = (11, *struct.unpack("<I", struct.pack("<f", lens)))
        struct.pack_into("<Q", data, link, len(data))
        data += struct.pack("<H", len(tags))
        for code, (kind, value) in sorted(tags.items()):
            data += struct.pack("<HHII", code, kind, 1, value)
        link = len(data)
        data += bytes(8 + 4 * len(tags))
    (path := directory / "slide.ndpi").write_bytes(data)
    return path


def write_vms(directory, pixels):
    images = {"ImageFile": pixels, "MapFile": downsample_pixels(pixels, 8)}
    images["MacroImage"] = make_label_image((64, 128))
    for name, image in images.items():
        (directory / f"{name}.jpg").write_bytes(encode_jpeg(image, restart_marker_blocks=8))
    values = {"NoLayers": 1, "NoJpegColumns": 1, "NoJpegRows": 1}
    values |= {"PhysicalHeight": 500 * len(pixels), "PhysicalWidth": 500 * pixels.shape[1]}
    values |= {name: f"{name}.jpg" for name in images}
    (path := directory / "slide.vms").write_text(
        _format_ini({"Virtual Microscope Specimen": values})
    )
    return path


def write_mrxs(directory, pixels):
    """The file itself is a photograph. The first tile is left out, as if it was not scanned."""
    rows, columns = len(pixels) // TILE_SIZE, pixels.shape[1] // TILE_SIZE
    data, pages, pixels = b"", [], pixels.copy()
    pixels[:TILE_SIZE, :TILE_SIZE] = 255
    for factor in 1, 2:
        entries = []
        for (row, column), tile in list(_encode_tiles(downsample_pixels(pixels, factor)).items())[
            factor == 1 :
        ]:
            entries += (row * columns + column) * factor, len(data), len(tile), 0
            data += tile
        pages.append([len(entries) // 4, 0, *entries])
    start = b"01.02abc"
    numbers = [len(start) + 8, len(start) + 8, 0, 0]  # the two roots, then a link for each level
    for level, page in enumerate(pages):
        numbers[2 + level] = offset = len(start) + 4 * len(numbers)
        numbers += 0, offset + 8, *page
    level = {"OVERLAP_X": 0, "OVERLAP_Y": 0, "IMAGE_FILL_COLOR_BGR": 0, "IMAGE_FORMAT": "JPEG"}
    level |= {"DIGITIZER_WIDTH": TILE_SIZE, "DIGITIZER_HEIGHT": TILE_SIZE}
    sections = {
        "GENERAL": {
            "SLIDE_ID": "abc",
            "SLIDE_VERSION": "01.03",
            "IMAGENUMBER_X": columns,
            "IMAGENUMBER_Y": rows,
            "OBJECTIVE_MAGNIFICATION": 20,
        },
        "HIERARCHICAL": {
            "INDEXFILE": "Index.dat",
            "HIER_COUNT": 1,
            "HIER_0_NAME": "Slide zoom level",
            "HIER_0_COUNT": 2,
            "HIER_0_VAL_0_SECTION": "L0",
            "HIER_0_VAL_1_SECTION": "L1",
            "NONHIER_COUNT": 1,
            "NONHIER_0_NAME": "Other",
            "NONHIER_0_COUNT": 1,
            "NONHIER_0_VAL_0": "Nothing",
        },
        "DATAFILE": {"FILE_COUNT": 1, "FILE_0": "Data0000.dat"},
    }
    for n in 0, 1:
        sizes = {f"MICROMETER_PER_PIXEL_{axis}": 0.5 * 2**n for axis in "XY"}
        sections[f"L{n}"] = level | sizes | {"IMAGE_CONCAT_FACTOR": n}
    (data_directory := directory / "slide").mkdir()
    (data_directory / "Slidedat.ini").write_text(_format_ini(sections))
    (data_directory / "Index.dat").write_bytes(start + np.array(numbers, "<i4").tobytes())
    (data_directory / "Data0000.dat").write_bytes(data)
    (path := directory / "slide.mrxs").write_bytes(encode_jpeg(make_label_image((64, 128))))
    return path


SCN_ORIGIN = (256, 512)


def write_scn(directory, pixels, macro_origin=(0, 0)):
    """The macro photograph is the first page, and the tissue lies at `SCN_ORIGIN` on a canvas."""
    pages = [make_label_image((256, 256)), pixels, downsample_pixels(pixels, 4)]

    def format_image(numbers, size, origin):
        sizes = {n: f'sizeX="{pages[n].shape[1]}" sizeY="{len(pages[n])}"' for n in numbers}
        levels = "".join(f'<dimension {sizes[n]} r="{r}" ifd="{n}"/>' for r, n in enumerate(sizes))
        return (
            f'<image><pixels {sizes[numbers[0]]}>{levels}</pixels><view sizeX="{500 * size[1]}" '
            f'sizeY="{500 * size[0]}" offsetX="{500 * origin[1]}" offsetY="{500 * origin[0]}"/>'
            "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
            "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )

    canvas = np.add(pixels.shape[:2], SCN_ORIGIN)
    macro = format_image([0], canvas * (8 if any(macro_origin) else 1), macro_origin)
    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{500 * canvas[1]}" sizeY="{500 * canvas[0]}">'
        f"{macro}{format_image([1, 2], pixels.shape, SCN_ORIGIN)}"
        "</collection></scn>"
    )
    scale = {"resolution": (_PER_CM, _PER_CM), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path := directory / "slide.scn", bigtiff=True) as tiff:
        for page, description in zip(pages, [xml, None, None], strict=True):
            tiff.write(page, description=description, **_TILED, **scale)
    return path


def write_bif(directory, pixels):
    """The label is the first page. The tiles do not overlap."""
    xmp = b'<?xml version="1.0"?><iScan Magnification="20" ScanRes="0.5"/>'
    tag = [(700, 1, len(xmp), xmp, True)]
    with tifffile.TiffWriter(path := directory / "slide.bif", bigtiff=True) as tiff:
        tiff.write(make_label_image((256, 256)), description="Label Image", extratags=tag, **_TILED)
        for level in 0, 1:
            title = f"level={level} mag={20 / 2**level} quality=95"
            tiff.write(downsample_pixels(pixels, 2**level), description=title, **_TILED)
    return path


def write_ventana_tif(directory, pixels):
    """The suffix does not reveal that the first page is the label."""
    return write_bif(directory, pixels).rename(directory / "slide.tif")


def write_argos(directory, pixels, plane_count=1):
    """Each focal plane is a pyramid. The thumbnail and the macro photograph are last."""
    xml = f"<Argos.Scan.Metadata><MinZ>0</MinZ><MaxZ>{plane_count - 1}</MaxZ></Argos.Scan.Metadata>"
    scale = {"resolution": (_PER_CM, _PER_CM), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path := directory / "slide.avs", bigtiff=True) as tiff:
        for z, factor in product(range(plane_count), (1, 2)):
            level = downsample_pixels(make_focal_plane(pixels, z, plane_count), factor)
            tiff.write(level, extratags=[(65000, "s", 0, xml)], **_TILED, **scale)
        for shape in (60, 90), (64, 200):
            tiff.write(make_label_image(shape), metadata=None)
    return path


def write_huron(directory, pixels):
    """The second page is a thumbnail, and the last a label."""
    first = {"extratags": [(271, "s", 0, "Huron LE")], "description": "Resolution = 0.5 um"}
    first |= {"resolution": (_PER_CM, _PER_CM), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path := directory / "slide.tif", bigtiff=True) as tiff:
        tiff.write(pixels, **first, **_TILED)
        tiff.write(downsample_pixels(pixels, 8), metadata=None)
        tiff.write(downsample_pixels(pixels, 2), **_TILED)
        tiff.write(make_label_image((64, 64)), description="label", subfiletype=1, metadata=None)
    return path


def write_trestle(directory, pixels):
    """The resolution tags hold micrometres per pixel. The tiles do not overlap."""
    options = {"software": "MedScan v3", "resolution": (0.5, 0.5), "resolutionunit": "NONE"}
    with tifffile.TiffWriter(path := directory / "slide.tif") as tiff:
        for factor in 1, 2:
            level = downsample_pixels(pixels, factor)
            tiff.write(level, description="OverlapsXY=0 0 0 0", **options, **_TILED)
    return path


def write_philips(directory, pixels):
    """Each level states its spacing, in millimetres."""

    def format_object(kind, content):
        return f'<DataObject ObjectType="{kind}">{content}</DataObject>'

    def format_attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    spacings = [format_attribute("DICOM_PIXEL_SPACING", f'"{n}" "{n}"') for n in (0.0005, 0.001)]
    levels = "".join(format_object("PixelDataRepresentation", spacing) for spacing in spacings)
    image = format_attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0]
    image += format_attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", f"<Array>{levels}</Array>")
    images = f"<Array>{format_object('DPScannedImage', image)}</Array>"
    xml = format_object("DPUfsImport", format_attribute("PIM_DP_SCANNED_IMAGES", images))
    with tifffile.TiffWriter(path := directory / "slide.tiff") as tiff:
        tiff.write(pixels, description=xml, software="Philips DP v1.0", **_TILED)
        tiff.write(downsample_pixels(pixels, 2), subfiletype=1, **_TILED)
    return path


def write_czi(directory, pixels, compression=0):
    """One uncompressed BGR sub-block per level. `compression` is only declared."""
    height, width = pixels.shape[:2]

    def pack_segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    header_size, data, entries = 544, b"", b""
    for factor in 1, 2:
        entry = struct.pack(
            "<2siqiib5xi", b"DV", 3, header_size + len(data), 0, compression, factor > 1, 3
        )
        for axis, size, stored_size in (
            (b"X", width, width // factor),
            (b"Y", height, height // factor),
            (b"S", 1, 1),
        ):
            entry += struct.pack("<4siifi", axis, 0, size, 0, stored_size)
        samples = downsample_pixels(pixels, factor)[..., ::-1].tobytes()
        block_header = (struct.pack("<iiq", 0, 0, len(samples)) + entry).ljust(256, b"\0")
        data += pack_segment(b"ZISRAWSUBBLOCK", block_header + samples)
        entries += entry
    distances = "".join(f'<Distance Id="{axis}"><Value>5e-7</Value></Distance>' for axis in "XY")
    xml = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{width}</SizeX><SizeY>{height}"
        f"</SizeY><SizeS>1</SizeS></Image></Information><Scaling><Items>{distances}</Items>"
        "</Scaling></Metadata></ImageDocument>"
    ).encode()
    directory_offset = header_size + len(data)
    data += pack_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", 2) + entries)
    metadata_offset = header_size + len(data)
    data += pack_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    offsets = (directory_offset, metadata_offset, 0, header_size + len(data))
    header = struct.pack("<ii44xqqiq", 1, 0, *offsets)
    data += pack_segment(b"ZISRAWATTDIR", bytes(256))
    path = directory / "slide.czi"
    path.write_bytes(pack_segment(b"ZISRAWFILE", header.ljust(header_size - 32, b"\0")) + data)
    return path


def write_dicom(path, storage, syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset = Dataset()
    dataset.SOPClassUID = storage
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[path.name])
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_sequence(**attributes):
    item = Dataset()
    item.update(attributes)
    return [item]


def write_dicom_slide(directory, pixels):
    """The label's file sorts first, and the finest level's last."""
    instances = [
        ("LABEL", make_label_image((256, 256)), 1),
        ("VOLUME", downsample_pixels(pixels, 2), 2),
    ]
    for number, (role, image, factor) in enumerate([*instances, ("VOLUME", pixels, 1)]):
        tiles = list(_encode_tiles(image).values())
        measures = make_sequence(PixelSpacing=[0.0005 * factor] * 2)
        path = write_dicom(
            directory / f"{number}.dcm",
            uid.VLWholeSlideMicroscopyImageStorage,
            uid.JPEGBaseline8Bit,
            SeriesInstanceUID="1.2.3",
            ImageType=["ORIGINAL", "PRIMARY", role, "NONE"],
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=len(image),
            TotalPixelMatrixColumns=image.shape[1],
            SharedFunctionalGroupsSequence=make_sequence(PixelMeasuresSequence=measures),
            Rows=TILE_SIZE,
            Columns=TILE_SIZE,
            NumberOfFrames=len(tiles),
            SamplesPerPixel=3,
            PlanarConfiguration=0,
            PhotometricInterpretation="YBR_FULL_422",
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
            PixelData=encapsulate(tiles),
        )
    return path


def write_ct(path, stored, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """Write 16-bit `stored` values, which are Hounsfield units plus 1024 by default."""
    defaults = {
        "Modality": "CT",
        "PatientName": "Phantom^Synthetic",
        "PatientID": "ID-4711",
        "SeriesInstanceUID": "1.2.4",
        "PixelSpacing": [0.7, 0.7],
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "Rows": stored.shape[-2],
        "Columns": stored.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
        "PixelData": stored.tobytes(),
    }
    return write_dicom(path, uid.CTImageStorage, syntax, **defaults | attributes)
