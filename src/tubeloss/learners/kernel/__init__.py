"""The paper's kernel machine."""
