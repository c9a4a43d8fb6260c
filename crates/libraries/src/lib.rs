//! Installs the pinned run-time libraries and Python readers with pip.
