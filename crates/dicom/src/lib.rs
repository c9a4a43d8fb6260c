//! Metadata and frame locations of DICOM whole-slide series.
