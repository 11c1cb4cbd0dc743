"""What this package offers to the others."""

from gym_specs.pretrained._choosing import ModelsByKey, embedding_pipeline, models_by_path, opened
from gym_specs.pretrained._models import Pretrained, from_saved
from gym_specs.pretrained._steps import Tokenize, models_in
