"""What goes over the wire. Bytes and values in and out: nothing here does I/O."""
