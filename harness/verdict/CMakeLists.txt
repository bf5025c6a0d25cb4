ulpgate_library(verdict
  SOURCES assessment.cpp budget.cpp budget_cache.cpp causes.cpp closeness.cpp compare.cpp
          element_bounds.cpp ignored_rows.cpp judge.cpp judgement.cpp panel.cpp problem.cpp recipe.cpp recording.cpp
          replays.cpp row_budget.cpp screening.cpp slicer.cpp statistics.cpp whereabouts.cpp
  USES reference results tensor
  PRIVATE Boost::headers)

ulpgate_test(verdict_test SOURCES awkward_inputs_test.cpp compare_test.cpp diagnosis_test.cpp
             emulated_kernels.cpp judge_test.cpp
             USES verdict)
