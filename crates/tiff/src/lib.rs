//! Metadata and tile locations of Aperio, Philips, OME and generic TIFF slides.
