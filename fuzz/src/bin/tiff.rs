//! See [`slidegate_fuzz::tiff`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(tiff);
