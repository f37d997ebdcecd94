seed: 0
dataset_count: 10000
member_count: 6
epoch_count: 16
