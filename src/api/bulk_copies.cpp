// Pitched copies and batches.
