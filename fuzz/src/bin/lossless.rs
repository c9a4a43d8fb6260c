//! See [`slidegate_fuzz::lossless`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(lossless);
