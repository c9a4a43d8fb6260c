"""Small lossless slides of seeded noise, in which any shift or swap changes the bytes."""

import numpy as np
import tifffile
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

TILE = 64


def noise(width, height, channels=3, seed=0):
    return np.random.default_rng([seed, width]).integers(0, 256, (height, width, channels), np.uint8)


def crops(levels, regions):
    """The bytes that a read of `regions` must give."""
    return np.concatenate([levels[level][y : y + h, x : x + w].ravel() for level, x, y, w, h in regions])


def write_aperio(path, seed=0):
    """Returns the levels, whose downsample is not whole, and the associated images."""
    levels = [noise(403, 301, seed=seed), noise(100, 75, seed=seed)]
    associated = {"thumbnail": noise(40, 30), "label": noise(21, 20), "macro": noise(50, 19)}
    header = "Aperio Image Library v1\n"
    with tifffile.TiffWriter(path) as tiff:

        def write(pixels, description, **options):
            options |= {"photometric": "rgb", "compression": "lzw", "predictor": True, "metadata": None}
            tiff.write(pixels, description=header + description, **options)

        write(levels[0], "403x301|AppMag = 20|MPP = 0.4990", tile=(TILE, TILE))
        write(associated["thumbnail"], "403x301 -> 40x30")
        write(levels[1], "403x301 -> 100x75", tile=(TILE, TILE))
        write(associated["label"], "label 21x20", subfiletype=1, rowsperstrip=7)
        write(associated["macro"], "macro 50x19", subfiletype=9)
    return levels, associated


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def write_dicom(folder, seed=0):
    """Two levels a factor of four apart, and a label. Returns them as `write_aperio` does."""
    folder.mkdir(exist_ok=True)
    levels, label = [noise(400, 300, seed=seed), noise(100, 75, seed=seed)], noise(TILE, TILE)
    uids = {key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    for name, pixels, role in (("a", levels[1], "VOLUME"), ("b", levels[0], "VOLUME"), ("c", label, "LABEL")):
        height, width, _ = pixels.shape
        padded = np.pad(pixels, ((0, -height % TILE), (0, -width % TILE), (0, 0)))
        frames = padded.reshape(-1, TILE, padded.shape[1] // TILE, TILE, 3).swapaxes(1, 2)
        measures = item(PixelSpacing=[0.2 / width, 0.1 / width], SliceThickness=0.001)
        dataset = item(
            **uids,
            SOPClassUID=VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=generate_uid(),
            ImageType=["ORIGINAL", "PRIMARY", role, "NONE"],
            DimensionOrganizationType="TILED_FULL",
            Rows=TILE,
            Columns=TILE,
            NumberOfFrames=frames.shape[0] * frames.shape[1],
            TotalPixelMatrixColumns=width,
            TotalPixelMatrixRows=height,
            TotalPixelMatrixFocalPlanes=1,
            TotalPixelMatrixOriginSequence=[
                item(XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0)
            ],
            ImageOrientationSlide=[1, 0, 0, 0, 1, 0],
            ImagedVolumeWidth=0.1,
            ImagedVolumeHeight=0.15,
            ImagedVolumeDepth=1,
            SamplesPerPixel=3,
            PhotometricInterpretation="RGB",
            PlanarConfiguration=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
            NumberOfOpticalPaths=1,
            OpticalPathSequence=[item(OpticalPathIdentifier="1")],
            SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
            PixelData=frames.tobytes(),
        )
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.save_as(folder / f"{name}{seed}.dcm", enforce_file_format=True)
    return levels, {"label": label}
