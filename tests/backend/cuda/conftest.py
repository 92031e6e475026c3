from support.gpus import any_gpu, fake_gpu, real_gpu

__all__ = ["any_gpu", "fake_gpu", "real_gpu"]
