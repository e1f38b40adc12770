"""The TFLite export: a flatbuffer written straight from the plan, and what TFLite Micro needs beside it."""
