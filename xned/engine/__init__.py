"""Compiled loops on bare floats. The modules here serve every loop, and each folder one kind of job."""
