"""Line readers, atomic writes, file locks, the journal and checkpoint files."""
