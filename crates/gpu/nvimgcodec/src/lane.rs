//! One decoder instance with one back end and a stream of its own. A lane works on its caller's thread.

use std::ffi::{CString, c_int};
use std::ptr;

use slidegate_core::{Error, Result};
use slidegate_cuda::{Context, Event, Job, Stream};

use crate::complaints::{check, judge, judge_backend, judge_header};
use crate::library::Library;
use crate::{output, sys};

pub(crate) struct Lane {
    library: &'static Library,
    context: Context,
    decoder: sys::Handle,
    /// Handles are kept and pointed at new tiles, which is cheaper than making them again.
    code_streams: Vec<sys::Handle>,
    images: Vec<sys::Handle>,
    stream: Stream,
    done: Event,
}

// SAFETY: the library's handles belong to no thread, and `&mut self` keeps them to one at a time.
unsafe impl Send for Lane {}

impl Lane {
    pub fn new(
        library: &'static Library,
        (context, gpu): (Context, u32),
        backend: c_int,
        threads: usize,
        options: &str,
    ) -> Result<Self> {
        let params = sys::BackendParams {
            load_hint: 1.0,
            load_hint_policy: sys::LOAD_HINT_FIXED,
            ..Default::default()
        };
        // Naming one back end keeps the library's CPU extensions out, and tells us what decoded each tile.
        let backend = sys::Backend { kind: backend, params, ..Default::default() };
        let execution = sys::ExecutionParams {
            max_num_cpu_threads: threads as c_int,
            device_id: gpu as c_int,
            // Outputs are idle when they are handed over.
            skip_pre_sync: 1,
            num_backends: 1,
            backends: &backend,
            ..Default::default()
        };
        let options = CString::new(options).map_err(Error::request)?;
        let (stream, done, mut decoder) = (context.stream()?, context.event()?, ptr::null_mut());
        // SAFETY: the pointers are to locals, which the library copies.
        let create = || unsafe {
            (library.functions.create_decoder)(library.instance(), &mut decoder, &execution, options.as_ptr())
        };
        judge_backend(context.enter(create)?)?;
        Ok(Self { library, context, decoder, code_streams: Vec::new(), images: Vec::new(), stream, done })
    }

    /// Queues `jobs` in one call, makes `consumer` wait for them, and gives each job's outcome.
    ///
    /// # Safety
    /// As for [`slidegate_cuda::DeviceDecoder::decode`], with `consumer` as its stream.
    pub unsafe fn decode(&mut self, jobs: &[Job<'_>], consumer: &Stream) -> Result<Vec<Result<()>>> {
        let context = self.context;
        // SAFETY: the caller's contract.
        let outcomes = context.enter(|| unsafe { self.submit(jobs) });
        self.stream.record(&self.done)?;
        consumer.wait_for(&self.done)?;
        outcomes?
    }

    /// Whether it decodes `job`. Nothing is left queued.
    ///
    /// # Safety
    /// The job's bytes and output must be allocated, and no queued work may use the output.
    pub unsafe fn takes(&mut self, job: &Job<'_>) -> Result<bool> {
        let context = self.context;
        // SAFETY: the caller's contract, and the wait ends the work.
        let outcomes = context.enter(|| unsafe { self.submit(&[*job]) });
        self.stream.wait()?;
        Ok(outcomes??[0].is_ok())
    }

    unsafe fn submit(&mut self, jobs: &[Job<'_>]) -> Result<Vec<Result<()>>> {
        let (functions, instance) = (&self.library.functions, self.library.instance());
        let room = jobs.len().max(self.images.len());
        self.code_streams.resize(room, ptr::null_mut());
        self.images.resize(room, ptr::null_mut());
        let mut outcomes = Vec::with_capacity(jobs.len());
        let mut count = 0;
        for job in jobs {
            let (code_stream, image) = (&mut self.code_streams[count], &mut self.images[count]);
            let info = output::image_info(job, self.stream.handle());
            // SAFETY: each handle is null or the library's own; the caller keeps the bytes and the output.
            let parsed = unsafe {
                check("describing the output", (functions.create_image)(instance, image, &info))?;
                (functions.create_code_stream)(
                    instance,
                    code_stream,
                    job.bytes.as_ptr(),
                    job.bytes.len(),
                    ptr::null(),
                )
            };
            outcomes.push(judge_header(parsed)?);
            count += usize::from(parsed == sys::SUCCESS);
        }
        if count == 0 {
            return Ok(outcomes);
        }
        let (mut future, mut statuses, mut len) = (ptr::null_mut(), vec![0; count], count);
        let (code_streams, images, params) =
            (self.code_streams.as_ptr(), self.images.as_ptr(), sys::DecodeParams::default());
        // SAFETY: the first `count` handles are live, `statuses` has that room, and the future is destroyed once.
        unsafe {
            check(
                "decoding",
                (functions.decode)(self.decoder, code_streams, images, count as c_int, &params, &mut future),
            )?;
            let asked = (functions.statuses)(future, statuses.as_mut_ptr(), &mut len);
            (functions.destroy_future)(future);
            check("collecting statuses", asked)?;
        }
        for (outcome, judged) in outcomes.iter_mut().filter(|outcome| outcome.is_ok()).zip(judge(&statuses)?)
        {
            *outcome = judged;
        }
        Ok(outcomes)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let functions = &self.library.functions;
        let live = |handles: &[sys::Handle]| {
            handles.iter().copied().filter(|handle| !handle.is_null()).collect::<Vec<_>>()
        };
        // SAFETY: the handles are ours and are destroyed once, after the work that uses them.
        let _ = self.stream.wait().and(self.context.enter(|| unsafe {
            (functions.destroy_decoder)(self.decoder);
            live(&self.code_streams)
                .into_iter()
                .for_each(|handle| _ = (functions.destroy_code_stream)(handle));
            live(&self.images).into_iter().for_each(|handle| _ = (functions.destroy_image)(handle));
        }));
    }
}
