"""Photos with labelled objects, in COCO, YOLO, Pascal VOC or LabelMe format."""
