# Faces as embeddings, with the attributes of the PASS paper. data/README.md says how to make both files.
name: celeba
data:
  source: ../../data/celeba.parquet
  columns: [embedding, identity, Male, Smiling, Young, Attractive, Mouth_Slightly_Open, High_Cheekbones]
methods:
  - method: pass
    private: [Male]
    useful: [Smiling, Young]
    hidden: [Attractive, Mouth_Slightly_Open, High_Cheekbones]
    group: identity
    substitutes: ../../data/celeba-consenting.parquet
publish: {formats: [parquet]}
