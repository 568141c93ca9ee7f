# What the gate lets through when it is not told the marking. data/README.md says how to get the tables.
name: gate
gate: true
methods: [{method: transport, map: linear}, recovery]
target_rows: 100
seeds: 20
draws: 10000
populations:
  - name: normal
    source: {population: normal, rho: 2.5}
    markings:
      15 degrees: {map: linear, angle: 15, marked: [z1]}
      35 degrees: {map: linear, angle: 35, marked: [z1]}
  - name: cube
    source: {population: cube}
    markings:
      radius: {map: spherical, marked: [radius]}
  - name: mixture
    source: {population: mixture, dimensions: 6}
    markings:
      x1 and x2: {marked: [x1, x2]}
  - name: Adult
    source: ../../data/adult.csv.gz
    identifiers: [fnlwgt, education-num]   # left out
    missing: ["?"]
    target_rows: [100, 300]
    markings:
      income: {marked: [income]}
      sex and relationship: {marked: [sex, relationship]}
  - name: NHANES
    source: ../../data/nhanes_2009_2012.csv.gz
    columns: [Height, Weight, Age, BPSysAve, Pulse, TotChol]
    where: Age >= 20 and not missing(Height) and not missing(Weight)
    source_rows: 5000
    markings:
      BMI:
        variables: {bmi: Weight / Height ** 2, size: Height * Weight}
        marked: [bmi]
