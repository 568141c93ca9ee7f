# A small study, to see what one gives: popmask study configs/studies/quick.yaml
name: quick
populations:
  - name: normal
    source: {population: normal, rho: 2.5}
    markings:
      35 degrees: {map: linear, angle: 35, marked: [z1]}
  - name: mixture
    source: {population: mixture}
    dimensions: [4]
    markings:
      x1: {marked: [x1]}
source_rows: [5000]
target_rows: [30, 100, 300]
methods: [gan, augmentation, {method: transport, map: linear}, recovery]
seeds: 4
draws: 20000
distances: true
