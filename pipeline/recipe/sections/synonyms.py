"""What other libraries call our keys and types. The nearest spelling misleads: `hop_length` is no `FftLength`."""

import re
from collections.abc import Collection

_OTHER_NAMES = {
    "FftLength": "n_fft fft_size n_fft_points",
    "FrameLength": "win_length window_length window_size win_size frame_size",
    "Hop": "hop_length hop_size frame_step frame_shift stride window_stride",
    "Bands": "n_mels nb_mels num_mels num_mel_bins mels mel_bands n_filters",
    "Coefficients": "n_mfcc num_mfcc num_ceps dct_coefficient_count",
    "MinFrequency": "fmin lower_edge_hertz lower_frequency_limit low_freq",
    "MaxFrequency": "fmax upper_edge_hertz upper_frequency_limit high_freq",
    "SampleRate": "sr fs rate target_sr new_freq sampling_rate",
    "Seconds": "duration",
    "BorderType": "pad_mode",
    "MelScale": "htk",
    "MelSpectrogram": "mel log_mel log_mel_spectrogram mel_scale fbank filter_bank",
    "Spectrogram": "stft",
    "Log": "db decibels power_to_db amplitude_to_db",
    "Rescale": "resize",
    "PadCrop": "center_crop",
    "FixLength": "pad_or_trim pad_or_crop pad_trim",
    "MixChannels": "mono to_mono downmix",
    "DIR": "folder directory image_folder",
    "NPZ": "npy numpy",
    "HDF5": "h5",
    "RawList": "raw input_list snpe",
}


def our_name(written: str, names: Collection[str]) -> str:
    """The one of `names` that `written` stands for elsewhere, or nothing."""
    return next((name for name in names if _plain(written) in map(_plain, _OTHER_NAMES.get(name, "").split())), "")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
