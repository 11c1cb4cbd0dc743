"""Files that hold statistics: ours and those of other libraries."""
