"""Detection datasets: COCO, YOLO and Pascal VOC. Each box is a sample."""
