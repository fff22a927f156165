# headraced imagenet.yaml
listen: ipc:///tmp/imagenet.sock
datasets:
  train:
    folder: /data/imagenet/train
    batch_size: 64
    shuffle: true
    images:
      - RandomResizedCrop: 224
      - RandomHorizontalFlip
      - ToTensor
      - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
