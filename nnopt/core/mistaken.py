"""The files that are commonly taken for a model."""

from nnopt.core.program import BUILT_MAGIC


def mistaken_file(head: bytes) -> str | None:
    """The advice for a file that starts with these bytes, or None if it is of no kind that is known here."""
    if head.startswith(BUILT_MAGIC):
        return "this is a built model, which holds machine code and no graph; give the file that it was built from"
    if head.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model; fetch it with 'git lfs pull'"
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return "this is a zip or pickle file, such as a PyTorch checkpoint; export the model with torch.onnx.export"
    if head[4:9] == b"\0\0\0\0{":
        return "this is a safetensors file, which holds only weights; give the folder that has it beside config.json"
    if head.startswith(b"\x1f\x8b"):
        return "this is a gzip file; unpack it first, with gunzip or tar"
    if head.startswith((b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"BZh", b"7z\xbc\xaf")) or head[257:262] == b"ustar":
        return "this is a compressed file or an archive; unpack it first"
    if head[4:8] == b"ORTM":
        return "this is an .ort file, in ONNX Runtime's own format; give the .onnx file that it was converted from"
    if head[4:8] == b"TFL3" or head.startswith(b"\x89HDF"):
        return "this is a TensorFlow Lite or Keras model; convert it to ONNX with tf2onnx"
    if head.startswith(b"\x93NUMPY"):
        return "this is a NumPy array, not a model"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "this is UTF-16 text; save it as UTF-8"
    if head.startswith(b"GGUF"):
        return "this is a GGUF file, not ONNX or MLIR"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "this is a web page, not a model; the download may have failed"
    return None
