! libaga for Fortran 2008. aga.h describes each call.
!
! Module files differ between compilers, so this comes as source. Compile it with your program:
!
!     gfortran $(pkg-config --variable=fortran_module aga) solver.f90 $(pkg-config --libs aga)
!
! The differences from C: strings are Fortran's, GPUs are counted from 1 in aga_gpu_uuid, and
! aga_gpu_uuid and aga_describe return their text, which is empty after a failure.
module aga
    use, intrinsic :: iso_c_binding
    implicit none
    private

    public :: aga_open, aga_close, aga_set_gpus, aga_set_memory, aga_set_on
    public :: aga_try_acquire, aga_acquire, aga_enqueue, aga_should_move, aga_fd, aga_release
    public :: aga_gpu_count, aga_gpu_uuid, aga_must_stay, aga_cuda_ordinal, aga_describe
    public :: aga_set_movable, aga_decline_move, aga_report_step, aga_report_move
    public :: aga_report_memory, aga_last_error

    integer(c_int), parameter, public :: AGA_FOREVER = -1
    integer(c_int), parameter, public :: AGA_OK = 0, AGA_BUSY = -1, AGA_TIMEOUT = -2, &
        AGA_INTERRUPTED = -3, AGA_REFUSED = -4, AGA_NO_BROKER = -5, AGA_INVALID = -6, &
        AGA_FORKED = -7, AGA_NO_DEVICE = -8, AGA_SYSTEM = -9

    integer, parameter :: text_size = 512

    ! A handle is a type(c_ptr).
    interface
        integer(c_int) function aga_set_gpus(handle, gpus) bind(c)
            import
            type(c_ptr), value :: handle
            real(c_double), value :: gpus
        end function

        integer(c_int) function aga_set_memory(handle, bytes) bind(c)
            import
            type(c_ptr), value :: handle
            integer(c_int64_t), value :: bytes
        end function

        integer(c_int) function aga_acquire(handle, timeout_ms) bind(c)
            import
            type(c_ptr), value :: handle
            integer(c_int), value :: timeout_ms
        end function

        integer(c_int) function aga_set_movable(handle, movable) bind(c)
            import
            type(c_ptr), value :: handle
            integer(c_int), value :: movable
        end function

        integer(c_int) function aga_report_step(handle, seconds) bind(c)
            import
            type(c_ptr), value :: handle
            real(c_double), value :: seconds
        end function

        integer(c_int) function aga_report_move(handle, seconds) bind(c)
            import
            type(c_ptr), value :: handle
            real(c_double), value :: seconds
        end function

        integer(c_int) function aga_report_memory(handle, bytes) bind(c)
            import
            type(c_ptr), value :: handle
            integer(c_int64_t), value :: bytes
        end function

        integer(c_int) function c_open(handle, name) bind(c, name='aga_open')
            import
            type(c_ptr), intent(out) :: handle
            character(kind=c_char), intent(in) :: name(*)
        end function

        subroutine c_close(handle) bind(c, name='aga_close')
            import
            type(c_ptr), value :: handle
        end subroutine

        integer(c_int) function c_set_on(handle, cards) bind(c, name='aga_set_on')
            import
            type(c_ptr), value :: handle
            character(kind=c_char), intent(in) :: cards(*)
        end function

        integer(c_int) function c_gpu_uuid(handle, index, uuid, size) bind(c, name='aga_gpu_uuid')
            import
            type(c_ptr), value :: handle
            integer(c_int), value :: index
            character(kind=c_char), intent(out) :: uuid(*)
            integer(c_size_t), value :: size
        end function

        integer(c_int) function c_cuda_ordinal(uuid) bind(c, name='aga_cuda_ordinal')
            import
            character(kind=c_char), intent(in) :: uuid(*)
        end function

        integer(c_int) function c_describe(handle, text, size) bind(c, name='aga_describe')
            import
            type(c_ptr), value :: handle
            character(kind=c_char), intent(out) :: text(*)
            integer(c_size_t), value :: size
        end function

        type(c_ptr) function c_last_error() bind(c, name='aga_last_error')
            import
        end function
    end interface

    abstract interface
        integer(c_int) function handle_call(handle) bind(c)
            import
            type(c_ptr), value :: handle
        end function
    end interface

    procedure(handle_call), bind(c, name='aga_try_acquire') :: aga_try_acquire
    procedure(handle_call), bind(c, name='aga_enqueue') :: aga_enqueue
    procedure(handle_call), bind(c, name='aga_should_move') :: aga_should_move
    procedure(handle_call), bind(c, name='aga_decline_move') :: aga_decline_move
    procedure(handle_call), bind(c, name='aga_fd') :: aga_fd
    procedure(handle_call), bind(c, name='aga_release') :: aga_release
    procedure(handle_call), bind(c, name='aga_gpu_count') :: aga_gpu_count
    procedure(handle_call), bind(c, name='aga_must_stay') :: aga_must_stay

contains

    integer(c_int) function aga_open(handle, name)
        type(c_ptr), intent(out) :: handle
        character(*), intent(in) :: name

        aga_open = c_open(handle, trim(name)//c_null_char)
    end function

    subroutine aga_close(handle)
        type(c_ptr), intent(inout) :: handle

        call c_close(handle)
        handle = c_null_ptr
    end subroutine

    integer(c_int) function aga_set_on(handle, cards)
        type(c_ptr), intent(in) :: handle
        character(*), intent(in) :: cards

        aga_set_on = c_set_on(handle, trim(cards)//c_null_char)
    end function

    function aga_gpu_uuid(handle, number) result(uuid)
        type(c_ptr), intent(in) :: handle
        integer, intent(in) :: number
        character(:), allocatable :: uuid
        character(kind=c_char) :: buffer(text_size)

        uuid = ''
        if (c_gpu_uuid(handle, int(number - 1, c_int), buffer, size(buffer, kind=c_size_t)) == 0) &
            uuid = from_c(buffer)
    end function

    integer(c_int) function aga_cuda_ordinal(uuid)
        character(*), intent(in) :: uuid

        aga_cuda_ordinal = c_cuda_ordinal(trim(uuid)//c_null_char)
    end function

    function aga_describe(handle) result(text)
        type(c_ptr), intent(in) :: handle
        character(:), allocatable :: text
        character(kind=c_char) :: buffer(text_size)

        text = ''
        if (c_describe(handle, buffer, size(buffer, kind=c_size_t)) == 0) text = from_c(buffer)
    end function

    function aga_last_error() result(text)
        character(:), allocatable :: text
        character(kind=c_char), pointer :: sentence(:)

        call c_f_pointer(c_last_error(), sentence, [text_size])
        text = from_c(sentence)
    end function

    function from_c(characters) result(text)
        character(kind=c_char), intent(in) :: characters(:)
        character(:), allocatable :: text
        integer :: i

        text = ''
        do i = 1, size(characters)
            if (characters(i) == c_null_char) exit
            text = text//characters(i)
        end do
    end function
end module
