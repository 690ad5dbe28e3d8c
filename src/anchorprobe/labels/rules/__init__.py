"""The rules that compare a response with its gold answers. `grading.grade` is the way in."""
