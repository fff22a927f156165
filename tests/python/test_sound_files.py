"""Sound files as soundfile writes them: whole, cut short, padded, and written to a pipe."""

import io
import struct

import numpy as np
import pytest
import soundfile

from headrace.ops import SpeechPipeline

RATE = 16000
TELL_THEIR_LENGTH = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "SVX", "CAF", "AU", "NIST", "FLAC"]
# soundfile cannot both write and read these.
LEFT_OUT = ("MPEG_LAYER_I", "MPEG_LAYER_II", *(f"DWVW_{bits}" for bits in (12, 16, 24, "N")))
FORMS = [
    (kind, subtype, ends)
    for kind in (*TELL_THEIR_LENGTH, "OGG", "MP3")
    for subtype in soundfile.available_subtypes(kind)
    for ends in ("FILE", "LITTLE", "BIG")
    if soundfile.check_format(kind, subtype, ends)
    and subtype not in LEFT_OUT
    and (kind == "MP3") == (subtype == "MPEG_LAYER_III")
]


def sound(count, channels=1):
    """Loud, and then easy to compress, so that the first frames misjudge a variable rate."""
    samples = 0.05 * np.sin(np.arange(count * channels) * 0.05).reshape(count, channels)
    samples[: count // 8] = np.random.default_rng(count).uniform(-0.5, 0.5, (count // 8, channels))
    return samples


def encode(samples, rate=RATE, **form):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, **form)
    return file.getvalue()


def expected(content):
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        return file.read(file.frames, "float32", always_2d=True).mean(1)


def read(content, rate=RATE):
    return SpeechPipeline(rate, None)(bytes(content)).numpy().reshape(-1)


@pytest.mark.parametrize(("kind", "subtype", "ends"), FORMS)
def test_every_form_is_read_as_by_soundfile_and_is_an_error_when_cut(kind, subtype, ends):
    content = encode(sound(20_000), format=kind, subtype=subtype, endian=ends)
    np.testing.assert_allclose(read(content), expected(content), atol=1e-4)
    for size in (len(content) // 3, len(content) * 9 // 10, len(content) - 4):
        with pytest.raises(ValueError, match=r"truncated|cannot be read"):
            read(content[:size])


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_that_lacks_any_pages_is_an_error(subtype):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 100_000)
    content = encode(noise, format="OGG", subtype=subtype)
    pages = [at for at in range(1, len(content)) if content.startswith(b"OggS", at)]
    assert len(pages) > 4
    for start, end in zip(pages, [*pages[1:], len(content)], strict=True):
        for rest in (b"", content[end:]):
            with pytest.raises(ValueError, match=r"truncated|a page is missing"):
                read(content[:start] + rest)


@pytest.mark.parametrize("unknown", [0x7F000000, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize(
    ("kind", "order", "marks"),
    [("WAV", "<I", [b"RIFF", b"data"]), ("AIFF", ">I", [b"FORM", b"SSND"])],
)
def test_a_file_written_to_a_pipe_is_whole(kind, order, marks, unknown):
    content = encode(sound(5000), format=kind)
    piped = bytearray(content)
    for mark in marks:
        struct.pack_into(order, piped, content.index(mark) + 4, unknown)
    np.testing.assert_array_equal(read(piped), expected(content))


def test_a_wav_with_one_wrong_size_is_whole():
    content = encode(sound(5000), format="WAV")
    for mark in (b"RIFF", b"data"):
        odd = bytearray(content)
        struct.pack_into("<I", odd, content.index(mark) + 4, len(content) + 100)
        np.testing.assert_array_equal(read(odd), expected(content))


def tag(content):
    size = bytes(len(content) >> shift & 127 for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + size + content


def without_first_frame(content):
    """The next frame has the same first two bytes, and the encoder's name ends this one."""
    return content[content.index(content[:2], content.index(b"LAME") + 36) :]


@pytest.fixture(
    params=[
        (rate, channels, mode)
        for rate in (8000, 22050, 44100)
        for channels, mode in ((1, "VARIABLE"), (2, "VARIABLE"), (2, "CONSTANT"))
    ],
    ids=str,
)
def mp3(request):
    rate, channels, mode = request.param
    samples = sound(60_000, channels)
    return encode(samples, rate, format="MP3", bitrate_mode=mode, compression_level=0.3), rate


def test_an_mp3_is_the_same_between_any_tags_and_padding(mp3):
    content, rate = mp3
    leads = [bytes(64), tag(bytes(10)) + bytes(64), tag(content[:3000]) + tag(b"x"), b"\1junk"]
    for lead in leads:
        for tail in (b"", bytes(99), b"TAG" + 125 * b"\xff", b"APETAGEX" + bytes(24)):
            np.testing.assert_array_equal(read(lead + content + tail, rate), read(content, rate))
    np.testing.assert_allclose(read(content, rate), expected(content), atol=1e-4)


def test_an_mp3_without_a_length_header_is_whole(mp3):
    content, rate = mp3
    whole, bare = read(content, rate), read(without_first_frame(content), rate)
    delay = 1105  # of LAME and the decoder, which only the header tells
    np.testing.assert_allclose(bare[delay : delay + len(whole)], whole, atol=1e-4)
    assert len(bare) < len(whole) + 3 * 1152
    with pytest.raises(ValueError, match="truncated"):
        read(without_first_frame(content)[:-5], rate)


def test_an_mp3_cut_between_frames_is_an_error(mp3):
    content, rate = mp3
    with pytest.raises(ValueError, match="truncated"):
        read(content[: content.rindex(content[:2], 0, len(content) // 2)], rate)


def test_mp3s_joined_by_cat_are_whole_or_an_error(mp3):
    content, rate = mp3
    assert len(read(content + b"TAG" + bytes(125) + tag(bytes(9)) + content, rate)) >= 120_000
    with pytest.raises(ValueError, match="changes its rate or channels"):
        read(content + encode(sound(9000), 48000, format="MP3"), rate)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AIFF", "OGG"])
def test_other_formats_may_have_an_mp3s_tags(kind):
    content = encode(sound(5000), format=kind)
    tagged = tag(bytes(32)) + content + b"TAG" + bytes(125)
    np.testing.assert_array_equal(read(tagged), read(content))
