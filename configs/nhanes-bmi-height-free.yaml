# BMI of US adults, masked against height, age and sex. Heights stay true and only weights change.
name: nhanes-bmi-height-free
data:
  source: ../data/nhanes_2017_2018.csv.gz
  columns: [BMXHT, BMXWT, RIDAGEYR, RIAGENDR]
  where: RIDAGEYR >= 20
  types: {RIAGENDR: category}
marking:
  variables:
    bmi: BMXWT / (BMXHT / 100) ** 2
    BMXHT: BMXHT
  marked: [bmi]
methods: [swap]
