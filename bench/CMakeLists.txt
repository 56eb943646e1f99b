# The programs that bench/run starts beside perftest and UCX. All but floors and windowless use only public
# interfaces.

add_library(bench_measure STATIC measure.c)

add_executable(floors floors.c)
target_link_libraries(floors PRIVATE bench_measure sv_internal)

add_executable(scale scale.c connection.c allocations.c)
target_link_libraries(scale PRIVATE bench_measure sv::ibverbs)

add_executable(rate rate.c connection.c)
target_link_libraries(rate PRIVATE bench_measure sv::ibverbs Threads::Threads)

add_executable(instructions instructions.c connection.c)
target_link_libraries(instructions PRIVATE bench_measure sv::ibverbs)

add_executable(crowd crowd.c connection.c)
target_link_libraries(crowd PRIVATE bench_measure sv::ibverbs)

add_executable(windowless windowless.c connection.c)
target_link_libraries(windowless PRIVATE bench_measure sv_internal sv::ibverbs)

add_executable(cm_rate cm_rate.c)
target_link_libraries(cm_rate PRIVATE bench_measure sv::rdmacm sv::ibverbs)

add_executable(endpoint_pingpong endpoint_pingpong.c)
target_link_libraries(endpoint_pingpong PRIVATE bench_measure sv::endpoint)
