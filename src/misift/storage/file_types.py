"""What a file's name says about its content."""

# A file with one of these suffixes is meant as a sample, so it gets a row even if it cannot be decoded.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"),
    *(".heic", ".heif", ".jxl", ".jp2", ".svg", ".psd", ".ico", ".tga", ".exr", ".eps", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
}
