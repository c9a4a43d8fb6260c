"""For the tifffile oracle: which pages of a TIFF are levels and associated images, and its pixel size."""

import base64
from dataclasses import dataclass, field
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage, TiffPages

from .protocol import Unavailable
from .reader import mpp_pair

QPTIFF_ROOT = "<PerkinElmer-QPI-ImageDescription"
QPTIFF_PICTURES = {"Thumbnail": "thumbnail", "Overview": "macro", "Label": "label"}
MICRONS_BY_RESOLUTION_UNIT = {2: 25_400, 3: 10_000}
MICRONS_BY_OME_UNIT = {
    "pm": 1e-6,
    "Å": 1e-4,
    "nm": 1e-3,
    "µm": 1,
    "μm": 1,
    "um": 1,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}


@dataclass
class Layout:
    pages: list[TiffPage]
    sizes: list[tuple[int, int]]
    mpp: list[float] | None
    # A page, or a JPEG file.
    associated: dict[str, TiffPage | bytes] = field(default_factory=dict)


def stored_size(page: TiffPage) -> tuple[int, int]:
    """From the tags, because tifffile rewrites the shape of Philips pages."""
    return page.tags["ImageWidth"].value, page.tags["ImageLength"].value


def read_layout(tiff: TiffFile) -> Layout:
    pages = [page.aspage() for page in tiff.pages]
    first = pages[0]
    if not first.is_tiled or tiff.is_scn or tiff.is_ndpi or tiff.is_bif:
        raise Unavailable("the tifffile oracle reads tiled Aperio, Philips, OME and generic TIFF only")
    if first.description.startswith(("Aperio", "Motic")):
        return aperio(pages)
    if QPTIFF_ROOT in first.description:
        return qptiff(pages)
    if first.software.startswith("Philips") and "DPUfsImport" in first.description:
        return philips(pages)
    # An unmarked page of an OME-TIFF may be another scanned region.
    later = [page for page in pages[1:] if page.is_reduced or (not tiff.is_ome and has_shape_of(first, page))]
    reduced = list(TiffPages(first)) if first.subifds else later
    levels = [first, *sorted((page for page in reduced if page.is_tiled), key=stored_size, reverse=True)]
    mpp = ome_mpp(first) if tiff.is_ome else None
    return Layout(levels, [stored_size(page) for page in levels], mpp or resolution_mpp(first))


def has_shape_of(first: TiffPage, page: TiffPage) -> bool:
    """Whether `page` is smaller than `first`, and has its samples and, to a pixel, its proportions."""
    (width, height), (own_width, own_height) = stored_size(first), stored_size(page)
    is_in_proportion = abs(own_width * height - own_height * width) <= max(width, height)
    return own_width < width and is_in_proportion and page.samplesperpixel == first.samplesperpixel


def qptiff(pages: list[TiffPage]) -> Layout:
    layout = Layout([], [], resolution_mpp(pages[0]))
    for page in pages:
        kind = page.description.partition("<ImageType>")[2].partition("<")[0]
        if kind in QPTIFF_PICTURES:
            layout.associated[QPTIFF_PICTURES[kind]] = page
        elif kind in ("FullResolution", "ReducedResolution"):
            layout.pages.append(page)
            layout.sizes.append(stored_size(page))
    return layout


def resolution_mpp(page: TiffPage) -> list[float] | None:
    microns = MICRONS_BY_RESOLUTION_UNIT.get(page.tags.valueof("ResolutionUnit"))
    (x_pixels, x_units), (y_pixels, y_units) = (
        page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"
    )
    if not (microns and x_pixels and y_pixels):
        return None
    return mpp_pair(microns * x_units / x_pixels, microns * y_units / y_pixels)


def ome_mpp(page: TiffPage) -> list[float] | None:
    """Also refuses an image whose channels, planes or time points are on other pages."""
    pixels = ElementTree.fromstring(page.description).find("{*}Image/{*}Pixels")
    if pixels is None:
        return None
    if int(pixels.get("SizeC", 1)) > page.samplesperpixel:
        raise Unavailable("the channels of this OME-TIFF are stored as separate images")
    sizes = [
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * MICRONS_BY_OME_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    ]
    return mpp_pair(*sizes)


def aperio(pages: list[TiffPage]) -> Layout:
    # A z-stack repeats each level for each focal plane.
    first_planes = {stored_size(page): page for page in reversed(pages) if page.is_tiled}
    levels = [first_planes[size] for size in sorted(first_planes, reverse=True)]
    pairs = (item.partition("=") for item in pages[0].description.split("|")[1:])
    mpp = {key.strip(): value for key, _, value in pairs}.get("MPP")
    layout = Layout(levels, [stored_size(page) for page in levels], mpp_pair(mpp, mpp))
    for index, page in enumerate(pages):
        if page.is_tiled:
            continue
        words = page.description.partition("\n")[2].split()
        if words and words[0] in ("label", "macro"):
            layout.associated[words[0]] = page
        elif page.subfiletype in (1, 9):
            layout.associated["label" if page.subfiletype == 1 else "macro"] = page
        elif index == 1:
            layout.associated["thumbnail"] = page
    return layout


def philips_attribute(node: ElementTree.Element, name: str) -> str:
    return node.findtext(f"Attribute[@Name='{name}']", "")


def philips_spacing(node: ElementTree.Element) -> list[float]:
    """Microns, x then y. The file has millimetres, y then x."""
    values = philips_attribute(node, "DICOM_PIXEL_SPACING").replace('"', " ").split()
    return [1000 * float(value) for value in reversed(values)]


def philips(pages: list[TiffPage]) -> Layout:
    scans = ElementTree.fromstring(pages[0].description).iterfind(
        ".//DataObject[@ObjectType='DPScannedImage']"
    )
    images = {philips_attribute(scan, "PIM_DP_IMAGE_TYPE"): scan for scan in scans}
    representations = images["WSI"].iterfind(".//DataObject[@ObjectType='PixelDataRepresentation']")
    spacings = [philips_spacing(node) for node in representations]
    levels = [page for page in pages if page.is_tiled]
    width, height = stored_size(levels[0])
    ratios = [(round(x / spacings[0][0]), round(y / spacings[0][1])) for x, y in spacings[: len(levels)]]
    sizes = [(width // across, height // down) for across, down in ratios]
    layout = Layout(levels, sizes, mpp_pair(*(philips_spacing(images["WSI"]) or spacings[0])))
    for name in ("label", "macro"):
        scan = images.get(f"{name.upper()}IMAGE")
        if scan is not None and (text := philips_attribute(scan, "PIM_DP_IMAGE_DATA")):
            layout.associated[name] = base64.b64decode(text)
        for page in pages:
            if not page.is_tiled and page.description.startswith(name.title()):
                layout.associated[name] = page
    return layout
