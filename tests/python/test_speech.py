"""Speech features against soundfile, torchaudio and SciPy."""

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, load
from scipy import signal
from support import assert_same

from headrace.datasets import FileList, Folder
from headrace.ops import PaddedBatch, SpeechPipeline


def read(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples).mean(1), rate


def reference(wave, rate, pipeline):
    wave = torchaudio.functional.resample(wave.double(), rate, pipeline.sample_rate)
    names = ("sample_rate", "n_fft", "win_length", "hop_length", "f_min", "f_max", "n_mels")
    spectrogram = torchaudio.transforms.MelSpectrogram(
        **{name: getattr(pipeline, name) for name in names},
        mel_scale=pipeline.mel_scale,
        norm="slaney" if pipeline.mel_scale == "slaney" else None,
    )
    return (spectrogram.double()(wave) + pipeline.log_offset).log().t().float()


def hiss(count, channels=1):
    return np.random.default_rng(count).uniform(-0.5, 0.5, (count, channels)).astype("f4")


@pytest.mark.filterwarnings("ignore:At least one mel filterbank")
@pytest.mark.parametrize(
    "pipeline",
    [
        SpeechPipeline(),
        SpeechPipeline(n_fft=400, mel_scale="slaney"),
        SpeechPipeline(22050, 64, n_fft=1102, win_length=551, hop_length=220, f_min=20, f_max=7600),
    ],
)
@pytest.mark.parametrize("pattern", ["librispeech/**/*.flac", "fsdd/*.wav"])
def test_real_clips_have_torchaudios_features(real_data, pipeline, pattern):
    paths = sorted((real_data / "speech").glob(pattern))[::16]
    gaps = torch.cat([pipeline(path) - reference(*read(path), pipeline) for path in paths]).abs()
    assert gaps.max() < 0.01
    assert gaps.mean() < 1e-4


@settings(max_examples=40)
@given(
    rates=st.tuples(*[st.sampled_from([8000, 11025, 16000, 44100, 48000])] * 2),
    count=st.integers(1, 3000),
)
def test_resampling_equals_torchaudios(rates, count):
    wave = torch.from_numpy(hiss(count)[:, 0])
    expected = torchaudio.functional.resample(wave.double(), *rates).float()
    torch.testing.assert_close(
        SpeechPipeline(rates[1], None)(wave, rates[0]), expected, rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("length", [4, 6, 64, 90, 154, 2 * 31 * 3, 2048])
def test_any_length_of_transform_agrees_with_scipy(length):
    wave = hiss(5000)[:, 0]
    pipeline = SpeechPipeline(n_mels=1, n_fft=length, win_length=length, hop_length=97)
    padded = np.pad(wave.astype("f8"), length // 2, "reflect")
    _, _, spectra = signal.spectrogram(
        padded, 1, "hann", length, length - 1, detrend=False, scaling="spectrum", mode="complex"
    )
    bank = torchaudio.functional.melscale_fbanks(length // 2 + 1, 0, 8000, 1, 16000).numpy()
    expected = np.log(np.abs(spectra[:, ::97] * length / 2).T ** 2 @ bank + 1e-6)
    np.testing.assert_allclose(pipeline(wave, 16000), expected, atol=1e-3)


@pytest.mark.parametrize("share", [1, 0.2])
def test_normalising_masking_and_splicing_follow_torchaudio(share):
    wave = hiss(16000)[:, 0]
    plain = SpeechPipeline()(wave, 16000).t()
    plain = (plain - plain.mean(1, True)) / (plain.std(1, False, True) + 1e-5)
    pipeline = SpeechPipeline(
        normalize=True,
        freq_masks=2,
        time_masks=3,
        time_mask_width=30,
        time_mask_share=share,
        splice=3,
    )
    steps = [torchaudio.transforms.FrequencyMasking(27)] * 2
    steps += [torchaudio.transforms.TimeMasking(30, p=share)] * 3
    for seed in range(20):
        torch.manual_seed(seed)
        expected = torch.nn.Sequential(*steps)(plain).t()
        expected = torch.cat([expected, torch.zeros(1, 80)]).view(34, 240)
        torch.manual_seed(seed)
        torch.testing.assert_close(pipeline(wave, 16000), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("WAV", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")]
    + [("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24")]
    + [("AIFF", "PCM_16"), ("OGG", "VORBIS")],
)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_every_form_of_file_gives_soundfiles_samples(tmp_path, kind, subtype, channels):
    path = tmp_path / "clip.wav"
    soundfile.write(path, hiss(20_000, channels), 16000, subtype, format=kind)
    for given_as in (path, path.read_bytes()):
        torch.testing.assert_close(
            SpeechPipeline(n_mels=None)(given_as), read(path)[0], rtol=0, atol=1e-6
        )


@pytest.mark.parametrize("count", [1, 2, 100])
def test_a_clip_shorter_than_a_window_gives_a_frame(count):
    features = SpeechPipeline(normalize=True)(hiss(count)[:, 0], 16000)
    assert features.shape == (1, 80)
    assert features.isfinite().all()


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AIFF", "RF64", "OGG"])
@pytest.mark.parametrize("share", [0, 0.0005, 0.5, 0.99])
def test_a_truncated_clip_is_named(tmp_path, kind, share):
    path = tmp_path / "clip.wav"
    soundfile.write(path, hiss(30_000), 16000, format=kind)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"(?s)clip.wav (is|cannot|has no samples)"):
        load(Folder(tmp_path, SpeechPipeline()))


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_with_a_hole_or_a_second_stream_is_refused(tmp_path, subtype):
    soundfile.write(tmp_path / "clip.ogg", hiss(48_000), 16000, subtype)
    content = (tmp_path / "clip.ogg").read_bytes()
    middle = len(content) // 2
    assert len(SpeechPipeline(n_mels=None)(content)) == 48_000
    for bad in (content[:middle] + bytes(500) + content[middle + 500 :], 2 * content):
        with pytest.raises(ValueError, match=r"damaged|several"):
            SpeechPipeline()(bad)


def test_a_wave_from_a_pipe_lacks_its_sizes_and_is_read_whole(tmp_path):
    soundfile.write(tmp_path / "clip.wav", hiss(900), 16000)
    content = bytearray((tmp_path / "clip.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    assert_same(SpeechPipeline(n_mels=None)(content), read(tmp_path / "clip.wav")[0])


def test_a_sample_that_is_no_number_is_refused():
    with pytest.raises(ValueError, match="not a number"):
        SpeechPipeline()(torch.tensor([0, float("nan")]), 16000)


@pytest.mark.parametrize(
    "options",
    [
        *({"sample_rate": 0}, {"n_mels": 0}, {"n_fft": 511}, {"win_length": 600}, {"splice": 0}),
        *({"f_max": 9000}, {"log_offset": 0}, {"mel_scale": "bark"}, {"hop_length": 0.01}),
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SpeechPipeline(**options)


def test_padded_batches_have_lengths_and_transcripts(real_data):
    pipeline = SpeechPipeline(freq_masks=1, time_masks=1, splice=3)
    dataset = FileList(real_data / "speech/librispeech/transcripts.csv", pipeline)
    options = {"batch_size": 4, "sampler": range(7), "collate_fn": PaddedBatch()}
    assert compare_with_python(dataset, **options) == 7
    (features, lengths, texts), _ = load(dataset, **options)[0]
    assert lengths.tolist() == [len(dataset[key][0]) for key in range(4)]
    assert features.shape == (4, lengths.max(), 240)
    assert not features[lengths.argmin(), lengths.min() :].any()
    assert texts == [dataset[key][1] for key in range(4)]
    assert all(text.islower() for text in texts)
