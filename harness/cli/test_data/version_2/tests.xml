<testsuite><testcase name="one"><failure/></testcase></testsuite>
