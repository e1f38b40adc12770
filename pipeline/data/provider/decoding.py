"""Brings decoded files to one form before the first transformation: sample range, bit depth and channels."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.collect import Dataset
from pipeline.data.items import Header, Item, Kind, as_frame, refuse_if_huge
from pipeline.data.provider.conversion import to_channels, to_depth, unit_value
from pipeline.data.provider.section import Layout, Provider, SampleRange
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError


@dataclass(frozen=True)
class Decoder:
    integer_audio: bool
    channels_last: bool
    """How a tensor of three axes is stored."""
    image_dtype: str | None
    """The type that all images take: the commonest, or for N2D2 the first one's."""
    image_channels: tuple[int, ...]
    """The channel counts that were seen. Images are converted only where they differ among themselves."""

    @classmethod
    def of(cls, dataset: Dataset, provider: Provider) -> "Decoder":
        headers = {key: items for key, items in dataset.merged_headers().items() if key.kind is Kind.IMAGE}
        first = dataset.first
        dtypes: Counter[str] = Counter()
        for header, items in headers.items():
            dtypes[header.specs[0].dtype] += len(items)
        if first and first.kind is Kind.IMAGE and (dataset.as_n2d2 or not dtypes):
            dtypes = Counter([first.specs[0].dtype])
        return cls(
            integer_audio=provider.sample_range is SampleRange.INTEGER,
            channels_last=provider.layout is Layout.HWC,
            image_dtype=max(sorted(dtypes, reverse=True), key=dtypes.__getitem__, default=None),
            image_channels=tuple(sorted({header.specs[0].shape[2] or 0 for header in headers})),
        )

    def decode(self, item: Item) -> tuple[Header, Array]:
        header, (array, *_) = item.reader.read(item.entry, item.window)
        if item.window and array.shape[1] < item.window[1]:
            refuse_if_huge(item.name, array.itemsize * item.window[1], "lower WindowDuration, which is in seconds")
            array = np.pad(array, ((0, 0), (0, item.window[1] - array.shape[1]), (0, 0)))
            header = replace(header, specs=(replace(header.specs[0], shape=array.shape),))
        return header, array

    def choices(self, header: Header, name: str) -> list[Spec]:
        """The frames that a file can become: as it is, then with other channels where that has a plain meaning."""
        spec = self._spec(header, name)
        channels = [spec.shape[2]]
        if header.kind is Kind.AUDIO or spec.sample_rate:
            channels.append(1)
        elif header.kind is Kind.IMAGE and len({*self.image_channels, *channels}) > 1:
            channels += [3, 1, 4]
        return [replace(spec, shape=(*spec.shape[:2], count)) for count in dict.fromkeys(channels)]

    def frame(self, header: Header, array: Array, spec: Spec) -> Array:
        """The decoded array as `spec`, which is one of its `choices`."""
        if header.kind is Kind.IMAGE:
            return to_channels(to_depth(array, spec.dtype), spec.shape[2] or 1)
        frame = self._tensor_frame(array, "", spec.sample_rate) if header.kind is Kind.TENSOR else array
        if not spec.sample_rate:
            return frame
        if frame.dtype.kind == "i" and not self.integer_audio:
            frame = frame / (unit_value(frame.dtype) + 1)
        frame = frame.astype(spec.dtype, copy=False)
        if self.integer_audio:
            frame = frame * header.full_scale
        return frame if frame.shape == spec.shape else frame.mean(axis=2, keepdims=True)

    def _spec(self, header: Header, name: str) -> Spec:
        spec = header.specs[0]
        if len(header.specs) > 1:
            message = f"transformations act on one tensor, but {name} has {len(header.specs)}"
            raise DataError(message, fix="remove the transformations, or store one input")
        if header.kind is Kind.TENSOR:
            hollow = np.broadcast_to(0, [size or 0 for size in spec.shape])
            spec = replace(spec, shape=self._tensor_frame(hollow, name, spec.sample_rate).shape, layout="HWC")
        if spec.sample_rate:
            return replace(spec, dtype="float64" if self.integer_audio else "float32")
        return replace(spec, dtype=self.image_dtype or spec.dtype) if header.kind is Kind.IMAGE else spec

    def _tensor_frame(self, array: Array, name: str, sample_rate: float | None) -> Array:
        while array.ndim > (1 if sample_rate else 3) and len(array) == 1:
            array = array[0]
        if sample_rate and array.ndim == 2:
            array = array[None] if self.channels_last else array[:, None]
        return as_frame(array if self.channels_last or array.ndim != 3 else array.transpose(1, 2, 0), name)
