//! See [`slidegate_fuzz::dicom`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(dicom);
