//! Pretrained models that analyse text.
