# BMI of US adults, masked against body size and age. data/README.md says how to get the table.
name: nhanes-bmi
data:
  source: ../data/nhanes_2017_2018.csv.gz
  columns: [BMXHT, BMXWT, RIDAGEYR]   # height in cm, weight in kg, age. BMXBMI would give BMI away.
  where: RIDAGEYR >= 20
marking:
  variables:
    bmi: BMXWT / (BMXHT / 100) ** 2
    size: BMXHT * BMXWT
  marked: [bmi]
methods: [swap]
