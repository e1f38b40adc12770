"""The keys of every database of labelled images."""

from pipeline.data.databases.lists import ListedDatabase
from pipeline.data.readers import FileReader
from pipeline.recipe.sections.registry import keys


@keys
class LabelledImages(ListedDatabase):
    upright: bool = True
    """Turn photos by their EXIF tag. Set 0 if they were labelled as they are stored."""

    def file_reader(self) -> FileReader:
        return FileReader(upright=self.upright and not self.as_n2d2)
