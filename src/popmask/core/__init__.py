"""What every layer uses: errors, randomness, progress, config sections and storage."""
