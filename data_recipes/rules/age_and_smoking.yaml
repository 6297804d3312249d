description: >-
  Everyone aged 50 to 80 who smokes or once did. The USPSTF's rule of 2021 also asks for 20 pack-years, and for no more
  than 15 years since quitting. Coded records seldom hold either, so this rule takes in more people, at lower risk.
tasks: [lung]
when:
  age: {min: 50, max: 80}
  smoking: [current, former]
