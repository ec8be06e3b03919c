! Locks a free GPU, waiting for at most a minute, and gives it back.
!
!     gfortran $(pkg-config --variable=fortran_module aga) lock_gpu.f90 \
!         $(pkg-config --libs aga) -o lock_gpu
program lock_gpu
    use, intrinsic :: iso_c_binding, only: c_ptr
    use, intrinsic :: iso_fortran_env, only: error_unit
    use aga
    implicit none

    type(c_ptr) :: handle
    character(:), allocatable :: uuid
    integer :: device

    call check(aga_open(handle, 'lock_gpu.f90'))
    call check(aga_acquire(handle, 60000))
    uuid = aga_gpu_uuid(handle, 1)
    device = aga_cuda_ordinal(uuid)
    call check(device)
    print '(3a, i0)', 'has ', uuid, ', which is CUDA device ', device

    ! A real program calls cudaSetDevice(device) or acc_set_device_num() here, and computes.

    call aga_close(handle)
    deallocate (uuid)

contains

    subroutine check(result)
        integer, intent(in) :: result

        if (result >= 0) return
        write (error_unit, '(a)') aga_last_error()
        stop 1
    end subroutine
end program
