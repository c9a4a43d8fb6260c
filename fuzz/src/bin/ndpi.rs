//! See [`slidegate_fuzz::ndpi`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(ndpi);
