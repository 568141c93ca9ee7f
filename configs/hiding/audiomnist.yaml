# Spoken digits as embeddings, with the speaker's gender hidden. data/README.md says how to make both files.
name: audiomnist
data:
  source: ../../data/audiomnist.parquet
  columns: [embedding, gender, digit, accent, speaker]
methods:
  - method: pass
    private: [gender]
    useful: [digit]
    hidden: [accent]
    group: speaker
    substitutes: ../../data/audiomnist-consenting.parquet
    # For waveforms of one length in place of embeddings, add signals: [COLUMN].
publish: {formats: [parquet]}
