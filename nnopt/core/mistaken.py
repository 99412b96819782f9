"""The files that are commonly taken for a model."""


def mistaken_file(head: bytes) -> str | None:
    """What to say of a file that starts so, if it is one of them."""
    if head.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model; fetch it with 'git lfs pull'"
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return "this is a zip or pickle file, such as a PyTorch checkpoint; export the model with torch.onnx.export"
    if head[4:9] == b"\0\0\0\0{":
        return "this is a safetensors file, which holds weights but no graph; export the model to ONNX"
    if head.startswith(b"GGUF"):
        return "this is a GGUF file, not ONNX or MLIR"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "this is a web page, not a model; the download may have failed"
    return None
