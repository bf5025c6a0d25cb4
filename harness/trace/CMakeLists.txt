ulpgate_library(trace USES results PRIVATE Boost::headers)

# The recorder is Python, and runs in the user's. The build folder has links to its sources.
set(recorder ${ULPGATE_PRIVATE_DIR}/recorder)
file(MAKE_DIRECTORY ${recorder})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sitecustomize.py ${recorder}/sitecustomize.py SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/harness/python/ulpgate/_watch ${recorder}/_ulpgate_watch SYMBOLIC)
install(FILES sitecustomize.py DESTINATION lib/ulpgate/recorder)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/harness/python/ulpgate/_watch/
        DESTINATION lib/ulpgate/recorder/_ulpgate_watch PATTERN __pycache__ EXCLUDE)
