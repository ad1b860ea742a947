"""The crossview library. docs/architecture.md has its layers and its public interface."""
