"""Detection datasets: COCO, YOLO, Pascal VOC and Hugging Face's objects."""
