# The approaches, in both forms, on real and generated populations, from 100 target rows.
# data/README.md says how to get the tables.
name: approaches
methods:
  - recovery
  - augmentation
  - transport
  - transfer
  - hybrid
  - gan
  - {method: augmentation, form: plain}
  - {method: transport, form: plain}
  - {method: transfer, form: plain}
  - {method: hybrid, form: plain}
source_rows: 10000
target_rows: 100
seeds: 20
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
    methods: &fewer
      [recovery, augmentation, transport, {method: augmentation, form: plain}, {method: transport, form: plain}]
  - name: mixture
    source: {population: mixture, dimensions: 6}
    markings:
      x1 and x2: {marked: [x1, x2]}
  - name: Adult
    source: ../../data/adult.csv.gz
    identifiers: [fnlwgt, education-num]   # left out
    missing: ["?"]
    markings:
      income: {marked: [income]}
  - name: ACS
    source: ../../data/acs_ma2019.csv.gz
    identifiers: [PINCP, POVPIP]           # left out
    missing: [N]
    source_rows: 5000
    markings:
      income decile: {marked: [PINCP_DECILE]}
  - name: NHANES
    source: ../../data/nhanes_2009_2012.csv.gz
    columns: [Height, Weight, Age, BPSysAve, Pulse, TotChol]
    where: Age >= 20 and not missing(Height) and not missing(Weight)
    source_rows: 5000
    methods: *fewer
    markings:
      BMI:
        variables: {bmi: Weight / Height ** 2, size: Height * Weight}
        marked: [bmi]
  - name: Adult, two columns
    source: ../../data/adult.csv.gz
    identifiers: [fnlwgt, education-num]   # left out
    missing: ["?"]
    markings:
      sex and relationship: {marked: [sex, relationship]}
    methods: [recovery, transport, {method: transport, form: plain}]
  - name: cube, large target
    source: {population: cube}
    markings:
      radius: {map: spherical, marked: [radius]}
    target_rows: 2000
    methods: [recovery]
