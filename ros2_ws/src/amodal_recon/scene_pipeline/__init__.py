"""The stages of a scene wired together: photos or a video in, a folder out."""
