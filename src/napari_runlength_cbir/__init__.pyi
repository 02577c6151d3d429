from .errors import CbirError as CbirError
