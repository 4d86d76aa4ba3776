"""ROS messages to posed frames: decoders, the transform buffer and the synchroniser."""
