"""What `select` tries and keeps."""
